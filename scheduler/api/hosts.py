from django.http import Http404
from drf_spectacular.utils import extend_schema
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from budgets.authentication import IsAdmin, IsBackendOrPerson
from budgets.lookups import cluster_named
from common.api import Pagination
from common.views import parsed, person
from scheduler.api.serializers import DrainSerializer, HostSerializer
from scheduler.models import Host
from scheduler.services.hosts import drain_host, empty_at, forget_host, lift_drain


class HostsView(GenericAPIView):
    permission_classes = [IsBackendOrPerson]
    pagination_class = Pagination
    serializer_class = HostSerializer

    @extend_schema(summary="Hosts, by name", responses=HostSerializer(many=True))
    def get(self, request: Request, cluster: str) -> Response:
        found = cluster_named(cluster)
        page = self.paginate_queryset(found.hosts.order_by("name"))
        hosts = HostSerializer(page, many=True, context={"empty_at": empty_at(found)})
        return self.get_paginated_response(hosts.data)


class HostView(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(summary="Remove a host that is gone for good; its runs end", responses={204: None})
    def delete(self, request: Request, cluster: str, host: str) -> Response:
        forget_host(_find(cluster, host), actor=person(request))
        return Response(status=204)


class DrainView(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(summary="Drain a host", request=DrainSerializer, responses=HostSerializer)
    def post(self, request: Request, cluster: str, host: str) -> Response:
        asked = parsed(DrainSerializer, request.data)
        return _shown(drain_host(_find(cluster, host), actor=person(request), **asked))

    @extend_schema(summary="Lift a drain", responses={200: HostSerializer})
    def delete(self, request: Request, cluster: str, host: str) -> Response:
        return _shown(lift_drain(_find(cluster, host), actor=person(request)))


def _find(cluster: str, name: str) -> Host:
    found = "\0" not in name and cluster_named(cluster).hosts.filter(name=name).first()
    if not found:
        raise Http404(f"There is no host {name} on {cluster}.")
    return found


def _shown(host: Host) -> Response:
    return Response(HostSerializer(host, context={"empty_at": empty_at(host.cluster)}).data)
