"""Lists as Gitea 1.25 pages them."""

import pytest

from dev.stand_ins.server import Reply, Server
from evalshift_ci.remote.transport import Api


@pytest.fixture
def server():
    with Server() as started:
        yield started


@pytest.mark.parametrize(("count", "requests"), [(0, 1), (30, 1), (31, 2), (70, 3)])
def test_every_status_is_read_though_total_count_is_only_the_pages(server, count, requests):
    rows = [{"id": number} for number in range(count)]

    def combined(request):
        page = rows[30 * (int(request.query.get("page", 1)) - 1) :][:30]
        body = {"statuses": page or None, "total_count": len(page)}
        return Reply(body, headers={"X-Total-Count": str(count)})

    server.override("", combined)
    listed = Api(server.url).pages("/status?per_page=100", "statuses")
    assert [row.values for row in listed] == rows
    assert len(server.requests) == requests


def test_comments_are_read_once_whatever_their_total(server):
    """Gitea sends them all on any page, and a comment read twice would be deleted as a copy."""
    server.override("", Reply([{"id": 1}], headers={"X-Total-Count": "2"}))
    assert len(list(Api(server.url).pages("/comments?per_page=100"))) == 1


@pytest.mark.parametrize("total", ["", "many", "-1", "²", "9" * 5000], ids=lambda text: text[:4])
def test_a_total_that_is_no_count_is_ignored(server, total):
    server.override("", Reply({"statuses": [{"id": 1}]}, headers={"X-Total-Count": total}))
    assert len(list(Api(server.url).pages("/status?per_page=100", "statuses"))) == 1
