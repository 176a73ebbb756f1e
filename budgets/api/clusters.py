from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from budgets.api.fields import Listing, Strict, reason_field
from budgets.authentication import IsAdmin, IsBackendOrPerson, IsPerson
from budgets.lookups import cluster_named
from budgets.models import Cluster
from budgets.services.clusters import SETTINGS, change_settings, create_cluster
from common.views import person


class ClusterSerializer(Strict, serializers.ModelSerializer):
    """Lengths of time are in seconds. `gpus` is how many are healthy now."""

    class Meta:
        model = Cluster
        fields = ["name", *SETTINGS, "gpus"]
        read_only_fields = ["gpus"]


class ClusterSettingsSerializer(Strict, serializers.ModelSerializer):
    reason = reason_field(required=False)

    class Meta:
        model = Cluster
        fields = [*SETTINGS, "reason"]


class Clusters(Listing):
    serializer_class = ClusterSerializer

    def get_permissions(self) -> list:
        return [IsAdmin() if self.request.method == "POST" else IsPerson()]

    @extend_schema(operation_id="clusters_list", responses=ClusterSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(Cluster.objects.all(), lambda rows: ClusterSerializer(rows, many=True).data)

    @extend_schema(responses={201: ClusterSerializer})
    def post(self, request: Request) -> Response:
        """Create a cluster. It starts in `observe` mode unless told otherwise."""
        cluster = create_cluster(actor=person(request), **ClusterSerializer.read(request.data))
        return Response(ClusterSerializer(cluster).data, status=201)


class OneCluster(APIView):
    def get_permissions(self) -> list:
        return [IsAdmin() if self.request.method == "PATCH" else IsBackendOrPerson()]

    @extend_schema(responses=ClusterSerializer)
    def get(self, request: Request, cluster: str) -> Response:
        return Response(ClusterSerializer(cluster_named(cluster)).data)

    @extend_schema(request=ClusterSettingsSerializer, responses=ClusterSerializer)
    def patch(self, request: Request, cluster: str) -> Response:
        """Change its mode, policy or other settings."""
        found = cluster_named(cluster)
        settings = ClusterSettingsSerializer.read(request.data, partial=True)
        change_settings(found, actor=person(request), **settings)
        return Response(ClusterSerializer(found).data)
