# What `order` and `enforce` modes add: the rights to lift gates, evict and cordon, and a policy
# that narrows them, since RBAC cannot say which fields a patch may touch.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fairhours-enforce
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fairhours-enforce
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fairhours-enforce
subjects:
  - kind: ServiceAccount
    name: agent
    namespace: fairhours
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fairhours-agent-limits
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, pods]
  matchConditions:
    - name: by-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:fairhours:agent'
  validations:
    - message: the Fairhours agent may not change labels
      expression: object.metadata.?labels == oldObject.metadata.?labels
    - message: the Fairhours agent may change only a pod that waits at its gate, and not its containers
      expression: >-
        request.resource.resource != 'pods' || (
          oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'fairhours/budget')
          && object.spec.containers == oldObject.spec.containers
          && object.spec.?initContainers == oldObject.spec.?initContainers)
    - message: the Fairhours agent may not change taints
      expression: request.resource.resource != 'nodes' || object.spec.?taints == oldObject.spec.?taints
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fairhours-agent-limits
spec:
  policyName: fairhours-agent-limits
  validationActions: [Deny]
