# The agent's identity, and all the rights that `observe` mode needs.
apiVersion: v1
kind: Namespace
metadata:
  name: fairhours
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: agent
  namespace: fairhours
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fairhours-observe
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fairhours-observe
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fairhours-observe
subjects:
  - kind: ServiceAccount
    name: agent
    namespace: fairhours
