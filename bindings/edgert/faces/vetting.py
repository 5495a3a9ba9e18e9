"""Decides which new faces fit their names, by comparing each with that person's others and with everybody else's.

The faces under one name fall into groups that each show one person. A group claims the name, and is refused if the name
has a better claim, or its person a better name. Equal claims are both refused, so the photos' order decides nothing.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .gallery import MARGIN, SAME_PHOTO, Gallery
from .pipeline import Face
from .strangers import threshold_for

_OVERRIDE = "if the name is right, add --force"
_COSINES_AT_ONCE = 1 << 22


class Candidate(NamedTuple):
    name: str
    face: Face
    subfolder: str | None = None  # of the person's folder, in which the photo lies


@dataclass(eq=False)
class _Group:
    name: str
    faces: np.ndarray  # those that are enrolled, and then those of `members`
    members: list[int]  # indices of candidates
    subfolders: set[str | None]
    weight: tuple[bool, bool, int]  # whether it is enrolled, whether it has two photos in no subfolder, and its size
    leads: bool = False  # whether it alone has the best claim to the name
    objection: str | None = None

    @property
    def enrolled(self) -> bool:
        return self.weight[0]

    @property
    def rank(self) -> tuple[bool, tuple[bool, bool, int]]:
        return self.leads, self.weight


def objections(gallery: Gallery, candidates: Sequence[Candidate]) -> list[str | None]:
    """For each candidate, why it should not be enrolled under its name, if it should not."""
    if not candidates:
        return []
    names, starts, embeddings = gallery.enrolled()
    held = {name.casefold(): (name, faces) for name, faces in zip(names, np.split(embeddings, starts[1:]))}
    members: dict[str, list[int]] = defaultdict(list, {person: [] for person in held})
    for index, candidate in enumerate(candidates):
        members[candidate.name.casefold()].append(index)
    people = {
        person: _groups(held.get(person), indices, candidates, gallery.pair_threshold)
        for person, indices in members.items()
    }
    for groups in people.values():
        _judge_folder(groups, people)

    everybody = [group for groups in people.values() for group in groups]
    threshold = threshold_for(len(people), starts, embeddings, gallery.pair_threshold)
    reasons: list[str | None] = [None] * len(candidates)
    _judge_against_others(everybody, threshold, reasons)
    for groups in people.values():
        _judge_rivals(groups)
    for group in everybody:
        for index in group.members:
            reasons[index] = group.objection or reasons[index]
    return reasons


def _groups(
    held: tuple[str, np.ndarray] | None, indices: list[int], candidates: Sequence[Candidate], threshold: float
) -> list[_Group]:
    """One name's faces, in groups that chains of alike faces connect. Those that are enrolled are one group."""
    name, old = held or (candidates[indices[0]].name, ())
    faces = np.array([*old, *(candidates[index].face.embedding for index in indices)])
    free = np.ones(len(faces), bool)
    groups = []
    while free.any():
        rows = list(range(len(old))) if free[: len(old)].any() else [int(free.argmax())]
        free[rows] = False
        copies = 0
        for position, row in enumerate(rows):  # which grows on the way
            cosines = faces @ faces[row]
            copies += bool((cosines[rows[:position]] >= SAME_PHOTO).any())
            alike = np.flatnonzero(free & (cosines >= threshold))
            free[alike] = False
            rows += alike.tolist()
        rows.sort()
        members = [indices[row - len(old)] for row in rows if row >= len(old)]
        subfolders = [candidates[index].subfolder for index in members]
        size = len(rows) - copies
        weight = (len(members) < len(rows), min(subfolders.count(None), size) > 1, size)
        groups.append(_Group(name, faces[rows], members, set(subfolders), weight))
    return groups


def _judge_folder(groups: list[_Group], people: dict[str, list[_Group]]) -> None:
    """Finds the leading group, unless the folder is one like Family/, whose subfolders are the people."""
    best = max(group.weight for group in groups)
    leader, *equals = (group for group in groups if group.weight == best)
    leader.leads = not equals
    subfolder, *more = leader.subfolders or {None}
    if leader.enrolled or equals or more or subfolder is None:
        return
    named_after_another = people.get(subfolder.casefold(), groups) is not groups
    if named_after_another or any(subfolder not in group.subfolders for group in groups):
        leader.leads = False
        for group in groups:
            group.objection = f"{group.name} seems to hold other people's folders; enrol it as a folder of people"


def _judge_against_others(groups: list[_Group], threshold: float, reasons: list[str | None]) -> None:
    """Objects to faces that another name has an equal or better claim to, and to groups that are half made of them."""
    faces = np.concatenate([group.faces for group in groups])
    sizes = [len(group.faces) for group in groups]
    starts = np.cumsum([0, *sizes[:-1]])
    new = [
        (group, index, row)
        for group, end in zip(groups, starts + sizes)
        for row, index in enumerate(group.members, end - len(group.members))
    ]
    position = {group: number for number, group in enumerate(groups)}
    contested: dict[_Group, list[str]] = defaultdict(list)
    step = max(_COSINES_AT_ONCE // len(faces), 1)
    for first in range(0, len(new), step):
        block = new[first : first + step]
        rows = [row for *_, row in block]
        cosines = faces[rows] @ faces.T
        cosines[np.arange(len(rows)), rows] = -1
        for (group, index, _), nearest in zip(block, np.maximum.reduceat(cosines, starts, axis=1)):
            own = nearest[position[group]]
            if group.enrolled and own >= SAME_PHOTO and _is_enrolled(group, index):
                continue
            rivals = [
                (groups[number].rank, nearest[number], groups[number])
                for number in np.flatnonzero(nearest >= threshold)
                if groups[number].name != group.name
                and (groups[number].enrolled or (not group.enrolled and groups[number].rank >= group.rank))
            ]
            if rivals:
                _, cosine, other = max(rivals, key=lambda rival: rival[:2])
                reason = _resemblance(group, other)
                contested[group].append(reason)
                if cosine > own - MARGIN:
                    reasons[index] = reason
    for group, found in contested.items():
        if not group.enrolled and 2 * len(found) >= len(group.members):
            group.objection = group.objection or found[0]


def _is_enrolled(group: _Group, index: int) -> bool:
    old, new = np.split(group.faces, [len(group.faces) - len(group.members)])
    return bool((old @ new[group.members.index(index)]).max() >= SAME_PHOTO)


def _resemblance(group: _Group, other: _Group) -> str:
    if not other.enrolled:
        return f"the same person is among the photos of {other.name}; keep them under one name, or {_OVERRIDE}"
    remedy = "`edgert faces rename` changes a name, or " * (group.leads and not group.enrolled)
    return f"it shows {other.name}, who is enrolled; {remedy}{_OVERRIDE}"


def _judge_rivals(groups: list[_Group]) -> None:
    """Leaves a name to at most one group. A lesser one never inherits it, since a stray photo would then be named."""
    best = max(group.weight for group in groups)
    standing = [group for group in groups if group.weight == best and not group.objection]
    for group in groups:
        if group.objection or standing == [group]:
            continue
        if group in standing:
            group.objection = f"the photos of {group.name} show different people, none more often than the rest"
        else:
            group.objection = f"it does not look like the other photos of {group.name}"
        group.objection += f"; {_OVERRIDE}"
