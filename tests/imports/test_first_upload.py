import pytest

from budgets.models import Cluster
from tests.imports.builders import as_upload
from tests.support.lab import make_admin, signed_in


@pytest.mark.django_db(transaction=True)
def test_only_a_file_that_is_accepted_makes_the_first_cluster():
    admin = signed_in(make_admin())

    def upload(content):
        return admin.post("/import/", {"cluster": "h100", "file": as_upload(content)})

    assert b"Line 2" in upload("path,share\na,many\n").content
    assert not Cluster.objects.exists()
    assert upload("path,share\na,100\n").status_code == 302
    assert Cluster.objects.get().name == "h100"
