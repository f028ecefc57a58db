"""The neutrosophic rule's truth, indeterminacy and falsity."""

from collections.abc import Sequence

from knn_dask.common.arrays import Answer
from knn_dask.common.errors import InputError
from knn_dask.engine.outputs.base import Output
from knn_dask.engine.search import Search
from knn_dask.engine.search_request import Found
from knn_dask.rules.neutrosophic.rule import Neutrosophic


class Triples(Output):
    """`truth`, (queries, classes); `indeterminacy` and `falsity`."""

    def check(self, searches: Sequence[Search]) -> None:
        if not isinstance(searches[0].members[0].rule, Neutrosophic):
            raise InputError("T, I and F come from the neutrosophic rule: fit with that rule.")

    def of_search(self, found: Found) -> Answer:
        (member,) = found.members
        assert isinstance(member.rule, Neutrosophic)
        return {"triples": member.rule.triples(found.neighborhood(member))}

    def finish(self, answers: Sequence[Answer]) -> Answer:
        found = answers[0]["triples"]
        return {"truth": found[:, :-2], "indeterminacy": found[:, -2], "falsity": found[:, -1]}
