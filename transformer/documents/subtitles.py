"""SRT and WebVTT. Only the lines of text are replaced.

pysubs2 is not used, since it drops cue settings and notes, and reads a broken cue as text.
"""

import html
import itertools
import re
from collections.abc import Iterator

from transformer.documents import inline
from transformer.documents.inline import Malformed, Piece, Say

_TIME = r"(?:\d+:)?\d\d?:\d\d?[,.]\d{1,3}"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_BROKEN_TIMING = re.compile(r"\W*+\d+:\d+[:.,]\d.*?(?:->|\d:\d\d[:.,]\d)")
_TAG = re.compile(r"(</?[a-zA-Z][^<>\n]*>|<\d+:[\d:.]+>|\{(?:\\|\w:)[^{}\n]*\}|\\[Nh])")
_SPEAKER = re.compile(rf"(?:(?!<v[ .]){_TAG.pattern}|\s)*+(?:[-‐–—]\s*|(?=<v[ .]))")
_MAX_CUES = 3  # How many cues one sentence may run over.


def rewrite(text: str, say: Say, is_vtt: bool) -> str:
    lines = text.split("\n")
    sentences: list[list[range]] = []
    for turn in _turns(lines, is_vtt):
        if (
            sentences
            and len(sentences[-1]) < _MAX_CUES
            and _goes_on(lines, sentences[-1][-1], turn)
        ):
            sentences[-1].append(turn)
        else:
            sentences.append([turn])
    for turns in sentences:
        sources = ["\n".join(lines[row] for row in turn) for turn in turns]
        try:
            pieces = inline.translated(_pieces("\n".join(sources), is_vtt), say)
        except Malformed as error:
            raise Malformed(str(error), turns[0].start + 1) from None
        if not any(one.role == "new" for one in pieces):
            continue
        # A line may be broken at each NUL, which stands for a space outside of any tag.
        new = inline.written(pieces, lambda x: re.sub(" (?![-‐–—])", "\0", _escape(x, is_vtt)))
        new = re.sub(r"(?<=-)-(?=>)", "–", new.replace("\n", " "))
        for turn, part in zip(turns, _shared(new, [len(x) for x in sources]), strict=True):
            wrapped = _cut(part.split("\0"), [1] * len(turn), " ")
            is_readable = all(re.search(r"[^\W\d]", _TAG.sub("", line)) for line in wrapped)
            own = "\n".join(wrapped) if is_readable else part.replace("\0", " ")
            lines[turn.start : turn.stop] = [own, *["\0"] * (len(turn) - 1)]
    return "\n".join(line for line in lines if line != "\0")


def _turns(lines: list[str], is_vtt: bool) -> Iterator[range]:
    """The rows of each speaker's words in each cue."""
    if is_vtt and not re.match(r"WEBVTT(\s|$)", lines[0]):
        raise Malformed("a WebVTT file begins with WEBVTT.", 1)
    place, start = "note" if is_vtt else "outside", None
    for row, (line, after) in enumerate(itertools.pairwise([*lines, "", ""])):
        is_new_block, is_number = row == 0 or not lines[row - 1].strip(), line.strip().isdecimal()
        is_name = _TIMING.fullmatch(after) and (place == "outside" if is_vtt else is_number)
        is_text = False
        if _TIMING.fullmatch(line):
            place = "cue"
        elif place != "note" and (_BROKEN_TIMING.match(line) or (is_vtt and "-->" in line)):
            raise Malformed("this is no valid pair of time stamps.", row + 1)
        elif not line.strip() or is_name:
            place = "outside" if is_vtt and not line else place
        elif is_vtt and place == "outside" and re.match(r"(NOTE|STYLE|REGION)(\s|$)", line):
            place = "note"
        elif place == "outside" or (not is_vtt and is_new_block and is_number):
            if not _BROKEN_TIMING.match(after):
                raise Malformed("this begins no cue, since no time stamps follow it.", row + 1)
        else:
            is_text = place == "cue"
        if start is not None and (not is_text or _SPEAKER.match(line)):
            yield range(start, row)
            start = None
        if is_text and start is None:
            start = row


def _goes_on(lines: list[str], first: range, second: range) -> bool:
    """Whether a sentence without markup runs from the end of one cue into the next."""
    last, following = lines[first[-1]].rstrip(), lines[second[0]].lstrip()
    has_markup = any(_TAG.search(lines[row]) for row in (*first, *second))
    is_open = last[-1].isalnum() or last[-1] == ","
    is_next = second.start - first.stop <= 3
    return is_next and is_open and following[0].islower() and not has_markup


def _pieces(source: str, is_vtt: bool) -> Iterator[Piece]:
    source = re.sub(r"</([ibu])>[ \t]*\n<\1>", "\n", source)  # Often each line has its own <i>.
    if speaker := _SPEAKER.match(source):
        yield Piece("wall", speaker[0])
    for index, part in enumerate(_TAG.split(source[speaker.end() if speaker else 0 :])):
        if index % 2 == 0:
            yield Piece("text", part, html.unescape(part) if is_vtt else part)
        elif tag := re.match(r"<(/?)([a-z]+)", part.lower()):
            yield Piece("close" if tag[1] else "open", part, name=tag[2])
        else:
            yield Piece("gap", part, name="br" * (part == r"\N"), is_fixed=True)


def _escape(text: str, is_vtt: bool) -> str:
    """SRT has no escapes, so there a character that would be markup gives way to a similar one."""
    text = re.sub(r"\\(?=[Nnh])", "＼", re.sub(r"\{(?=\\|\w:)", "｛", text))
    if len(re.findall(r"\d:\d\d?[:.,]\d", text)) > 1:  # Some players take that for a new cue.
        text = re.sub(r"(?<=\d):(?=\d)", "∶", text)
    if is_vtt:
        return html.escape(text, quote=False)
    return re.sub(r"<(?! ?\d)", "‹", text.replace("-->", "→"))


def _shared(sentence: str, sizes: list[int]) -> list[str]:
    """Shares a sentence out among its cues: by words, or by characters if it has too few."""
    if len(words := sentence.split("\0")) >= len(sizes):
        return _cut(words, sizes, "\0")
    has_spaces = not re.search("[\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff]", sentence)
    units = words if has_spaces else re.findall(r"\0?(?:&\w+;|\w)[^\w&\0]*|[^\w&]+|&", sentence)
    return [
        part.strip("\0") or "…" for part in _cut(units + [""] * len(sizes[len(units) :]), sizes, "")
    ]


def _cut(words: list[str], sizes: list[int], space: str) -> list[str]:
    """A part for each size, of about that share, and with one word or more."""
    sizes = sizes[: len(words)]
    ends = [0, *itertools.accumulate(len(_TAG.sub("", word)) + 1 for word in words)]
    cuts, total = [0], sum(sizes)
    for left, share in enumerate(itertools.accumulate(sizes), 1 - len(sizes)):
        cut, goal = cuts[-1] + 1, ends[-1] * share / total
        while cut < len(words) + left and abs(ends[cut + 1] - goal) < abs(ends[cut] - goal):
            cut += 1
        cuts.append(cut)
    return [space.join(words[start:stop]) for start, stop in itertools.pairwise(cuts)]
