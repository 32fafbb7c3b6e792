"""Translates SRT and WebVTT. New text replaces the old lines, and all else is copied.

pysubs2 reads only the line that begins each cue. Given a whole file, it takes a note or a broken
cue for text and a text with two time stamps for a cue, and it writes no settings or identifiers.
"""

import html
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import regex

from transformer.documents import inline
from transformer.documents.inline import MalformedError, Piece
from transformer.documents.transcript import ParagraphLog

# What is meant to begin a cue, even if it is broken. In SRT an arrow may also be text.
_CUE = {"vtt": r".*-->", "srt": r"\W*+\d+:\d+[:.,]\d.*?(?:->|\d:\d\d[:.,]\d)"}
_TAG = re.compile(r"(</?[a-zA-Z][^<>\n]*>|<\d+:[\d:.]+>|\{(?:\\|\w:)[^{}\n]*\}|\\[Nh])")
_SPEAKER = regex.compile(  # A line of Arabic or Hebrew often begins with a mark of its direction.
    rf"(?:(?!<v[ .]){_TAG.pattern}|[\s\p{{Bidi_Control}}])*+"
    r"(?:(?:[-‐–—]|>>+|(?:&gt;){2,})\s*|(?=<v[ .]|\p{Lu}[\p{Lu}\d .'#-]{1,30}:\s))"
)
# The time of a word in WebVTT. A <c> without a class around that word does nothing.
_WORD_TIME = re.compile(r"(<\d+:[\d:.]+>)|<c>([^<>]*+)</c>")
_RUBY = re.compile(r"</?ruby>|<rt>[^<>]*+(?:</rt>)?")
_UNSPOKEN = regex.compile(rf"{_RUBY.pattern}|\p{{Bidi_Control}}")
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…]\W*$")
_UNFINISHED = regex.compile(r"(?:[\p{L}\p{M}\p{N}%]|(?P<comma>[,،、，]))$")
# A line may be broken at a space, unless that would part punctuation from its word.
_BREAKABLE_SPACE = regex.compile(
    r"(?<![\p{Ps}«‹¿¡]) (?![-‐–—%\p{Pe}»›…]|\p{Terminal_Punctuation}|[”’\"](?!\w))"
    r"| (?=[»›]\w)|(?<=[\w.!?][«‹]) (?=\w)"  # German has »words«.
)
# The least that a cue gets of a text without spaces: a letter with its marks and its punctuation.
_CHARACTER = regex.compile(
    r"\0?[\p{Ps}\p{Pi}เ-ไ]*(?:&\w+;|[a-zA-Z\d]++|\X)(?:(?!&)[\p{Pe}\p{Pf}\p{Po}ーะาๆ])*+"
)
_MAX_CUES = 3  # How many cues are joined in a file that does not mark the ends of its sentences,
_MAX_PUNCTUATED_CUES = 6  # and in one that does.
_MAX_PAUSE_MS = 5000  # How many milliseconds may lie between them,
_MAX_PAUSE_BEFORE_CAPITAL_MS = 1000  # and before a capital, which may begin a sentence after all.
_MAX_ROLLING_PAUSE_MS, _MAX_ROLLING_LINES = 500, 4


class Utterance(NamedTuple):
    """One speaker's words in one cue."""

    cue: Any  # The cue's times, as an event of pysubs2.
    row: int  # The index of its first line in the file.
    lines: list[str]  # They have no times of words.


def rewrite(text: str, paragraph_log: ParagraphLog, kind: str) -> str:
    """Returns the subtitles translated. A sentence that runs over cues is translated as one."""
    lines = text.split("\n")
    cue_lines = _cue_lines(lines, kind)
    first_rows = _first_rows_of_rolling_lines(cue_lines)
    new_lines: dict[int, list[str]] = {}  # What takes the place of each translated row.
    for sentence in _sentences(_utterances(cue_lines, first_rows)):
        for utterance, translation in _translated(sentence, kind == "vtt", paragraph_log):
            rows = range(utterance.row, utterance.row + len(utterance.lines))
            new_lines |= {row: [] for row in rows}
            new_lines[utterance.row] = _with_word_times(translation, lines[rows.start : rows.stop])
    for row, first_row in first_rows.items():
        if first_row in new_lines:
            translation = [_without_word_times(line) for line in new_lines[first_row]]
            new_lines[row] = _with_word_times(translation, [lines[row]])
    return "\n".join(new for row, line in enumerate(lines) for new in new_lines.get(row, [line]))


def _cue_lines(lines: list[str], kind: str) -> list[Utterance]:
    """Returns each line of text as an utterance, and rejects a malformed cue."""
    import pysubs2

    is_vtt = kind == "vtt"
    if is_vtt and not re.match(r"WEBVTT(\s|$)", lines[0]):
        raise MalformedError("a WebVTT file begins with WEBVTT.", 1)
    utterances: list[Utterance] = []
    cue, is_note = None, is_vtt
    for row, (line, next_line) in enumerate(itertools.pairwise([*lines, ""])):
        is_number = not is_vtt and line.strip().isdecimal()
        is_identifier = re.match(_CUE[kind], next_line) and (is_number or not cue)
        if re.match(_CUE[kind], line):
            cues = pysubs2.SSAFile.from_string(line, kind)
            if not cues or "-->" not in line:
                raise MalformedError("this is no valid pair of time stamps.", row + 1)
            cue, is_note = cues[0], False
        elif is_vtt and not line:
            cue, is_note = None, False
        elif is_note or is_identifier or not line.strip():
            continue
        elif is_vtt and not cue and re.match(r"(NOTE|STYLE|REGION)(\s|$)", line):
            is_note = True
        elif not cue or (is_number and not lines[row - 1].strip()):
            raise MalformedError("this begins no cue, since no time stamps follow it.", row + 1)
        else:
            utterances.append(Utterance(cue, row, [_without_word_times(line)]))
    return [utterance for utterance in utterances if utterance.lines[0].strip()]


def _first_rows_of_rolling_lines(cue_lines: list[Utterance]) -> dict[int, int]:
    """Maps each row that rolls on from the end of the cue before to the row that first had it."""
    cues = [list(lines) for _, lines in itertools.groupby(cue_lines, lambda line: id(line.cue))]
    first_rows: dict[int, int] = {}
    for before, cue in itertools.pairwise(cues):
        if cue[0].cue.start - before[0].cue.end > _MAX_ROLLING_PAUSE_MS:
            continue
        old, new = ([line.lines[0].strip() for line in lines] for lines in (before, cue))
        counts = range(min(len(old), len(new), _MAX_ROLLING_LINES), 0, -1)
        count = next((count for count in counts if old[-count:] == new[:count]), 0)
        for first, repeated in zip(before[len(old) - count :], cue[:count], strict=True):
            first_rows[repeated.row] = first_rows.get(first.row, first.row)
    return first_rows


def _utterances(cue_lines: list[Utterance], first_rows: dict[int, int]) -> list[Utterance]:
    """Joins each speaker's lines in a cue. A line that rolls on stays alone, and comes once."""
    utterances: list[Utterance] = []
    rolling = set(first_rows.values())
    for line in cue_lines:
        if line.row in first_rows:
            continue
        last = utterances[-1] if utterances else None
        if (
            last
            and last.row + len(last.lines) == line.row
            and rolling.isdisjoint([last.row, line.row])
            and not _SPEAKER.match(line.lines[0])
        ):
            last.lines.extend(line.lines)
        else:
            utterances.append(line._replace(lines=list(line.lines)))
    return utterances


def _sentences(utterances: list[Utterance]) -> list[list[Utterance]]:
    """Groups the utterances that one sentence runs over."""
    ends = sum(
        bool(_SENTENCE_END.search(_TAG.sub("", said.lines[-1])[-20:])) for said in utterances
    )
    is_punctuated = ends > 0 and 4 * (ends + 1) > len(utterances)
    longest = _MAX_PUNCTUATED_CUES if is_punctuated else _MAX_CUES
    sentences: list[list[Utterance]] = []
    for utterance in utterances:
        last = sentences[-1] if sentences else []
        if 0 < len(last) < longest and _continues_sentence(last[-1], utterance, is_punctuated):
            last.append(utterance)
        else:
            sentences.append([utterance])
    return sentences


def _continues_sentence(first: Utterance, second: Utterance, is_punctuated: bool) -> bool:
    """Returns whether a sentence without markup runs from the end of one cue into the next.

    Where sentences end with a full stop, one without it goes on. In other files, such as the words
    of a song, it takes a comma or a small letter to show that.
    """
    before, after = (_UNSPOKEN.sub("", " ".join(said.lines)).strip() for said in (first, second))
    ending, pause = _UNFINISHED.search(before[-1:]), second.cue.start - first.cue.end
    if not ending or pause > _MAX_PAUSE_MS or _TAG.search(before + after) or _SPEAKER.match(after):
        return False
    if after[:1].islower() or (ending["comma"] and after[:1].isalnum() and not after[0].isupper()):
        return True
    is_caption = before.isupper() != after.isupper() or after[:1] in "[(（♪"  # As in LONDON, 1940.
    is_soon = pause <= _MAX_PAUSE_BEFORE_CAPITAL_MS or not after[:1].isupper()
    return is_punctuated and is_soon and not is_caption


def _without_word_times(line: str) -> str:
    return _WORD_TIME.sub(r"\2", line)


def _with_word_times(translation: list[str], source: list[str]) -> list[str]:
    """Spreads the times of the source's words evenly over the words of its translation."""
    times = [time for line in source for time, _ in _WORD_TIME.findall(line) if time]
    if not times:
        return translation
    # Each word but the first begins with its space. A space inside a tag begins none.
    words = re.split(r"(?=[ \n](?![^<>]*+>))", "\n".join(translation))
    times_after = [""] * len(words)
    for index, time in enumerate(times, 1):
        times_after[max(index * len(words) // (len(times) + 1) - 1, 0)] += time
    return "".join(map(str.__add__, words, times_after)).split("\n")


def _translated(
    utterances: list[Utterance], is_vtt: bool, paragraph_log: ParagraphLog
) -> Iterator[tuple[Utterance, list[str]]]:
    """Yields each utterance of a sentence with its new lines, which are no more than it had."""
    sources = ["\n".join(utterance.lines) for utterance in utterances]
    try:
        pieces = inline.translated(_pieces("\n".join(sources), is_vtt), paragraph_log)
    except MalformedError as error:
        raise MalformedError(str(error), utterances[0].row + 1) from None
    if not any(piece.role == "translated" for piece in pieces):
        return
    # A line may be broken at each NUL, which stands for a space outside of any tag.
    translation = inline.written(
        pieces, lambda text: _BREAKABLE_SPACE.sub("\0", _escape(text, is_vtt))
    )
    translation = translation.replace("\n", " ").replace("-->", "-–>")
    for utterance, part in zip(
        utterances, _split_among_cues(translation, [len(source) for source in sources]), strict=True
    ):
        wrapped = _split_by_sizes(part.split("\0"), [1] * len(utterance.lines), " ")
        is_readable = all(re.search(r"[^\W\d]", _TAG.sub("", line)) for line in wrapped)
        yield utterance, wrapped if is_readable else [part.replace("\0", " ")]


def _pieces(source: str, is_vtt: bool) -> Iterator[Piece]:
    """Splits a sentence into its speaker's label, its text and its tags."""
    source = re.sub(r"</([ibu])>[ \t]*\n<\1>", "\n", source)  # Often each line has its own <i>.
    source = _RUBY.sub("", source)  # The reading of a word does not suit its translation.
    if speaker := _SPEAKER.match(source):
        yield Piece("boundary", speaker[0])
    for index, part in enumerate(_TAG.split(source[speaker.end() if speaker else 0 :])):
        if index % 2 == 0:
            yield Piece("text", part, html.unescape(part) if is_vtt else part)
        elif tag := re.match(r"<(/?)([a-z]+)", part.lower()):
            yield Piece("close" if tag[1] else "open", part, name=tag[2])
        else:
            yield Piece("standalone", part, name="br" if part == r"\N" else "", is_fixed=True)


def _escape(text: str, is_vtt: bool) -> str:
    """Escapes translated text. SRT has no escapes, so a look-alike replaces a markup character."""
    text = re.sub(r"\\(?=[Nnh])", "＼", re.sub(r"\{(?=\\|\w:)", "｛", text))
    if len(re.findall(r"\d:\d\d?[:.,]\d", text)) > 1:  # Some players take that for a new cue.
        text = re.sub(r"(?<=\d):(?=\d)", "∶", text)
    if is_vtt:
        return html.escape(text, quote=False)
    return re.sub(r"<(?! ?\d)", "‹", text.replace("-->", "→"))


def _split_among_cues(sentence: str, sizes: list[int]) -> list[str]:
    """Splits a sentence among its cues: by words, or by characters if it has too few words."""
    words = sentence.split("\0")
    has_spaces = not re.search("[\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff]", sentence)
    if len(words) >= len(sizes) * (1 if has_spaces else 3) or len(sizes) == 1:
        return _split_by_sizes(words, sizes, "\0")
    units = words if has_spaces else _CHARACTER.findall(sentence)
    units += [""] * (len(sizes) - len(units))
    return [part.strip("\0") or "…" for part in _split_by_sizes(units, sizes, "")]


def _split_by_sizes(words: list[str], sizes: list[int], space: str) -> list[str]:
    """Splits words into parts whose lengths are in proportion to `sizes`. None is empty."""
    sizes = sizes[: len(words)]
    ends = [0, *itertools.accumulate(len(_TAG.sub("", word)) + 1 for word in words)]
    cuts, total = [0], sum(sizes)
    for index, share in enumerate(itertools.accumulate(sizes), 1):
        last_cut = len(words) - (len(sizes) - index)  # Each later part needs a word.
        cut, goal = cuts[-1] + 1, ends[-1] * share / total
        while cut < last_cut and abs(ends[cut + 1] - goal) < abs(ends[cut] - goal):
            cut += 1
        cuts.append(cut)
    return [space.join(words[start:stop]) for start, stop in itertools.pairwise(cuts)]
