"""Finds the ends of Thai sentences, which are marked only by a space.

A space also parts clauses, names and the items of a list. So it counts as an end only between two
long phrases, and where no word beside it shows that the sentence goes on.
"""

import re

PRESENT = re.compile("[ก-๛]")
_GAP = re.compile(r"""(?<=[ก-๎])["”)]? +(?=[ก-ฮเ-ไ])""")
_OPEN_BRACKET = re.compile(r"\([^()]*$")
_SHORTEST_PHRASE = 14  # In characters. Most names and items of lists are shorter.
_USUAL_SENTENCE = 150  # In characters. Three in four sentences of news are shorter.
# Conjunctions, relative words, auxiliaries and prepositions that begin the rest of a sentence.
_GOES_ON = re.compile(
    "และ|แต่(?!ละ|ง)|หรือ|ซึ่ง|ที่(?!นี่|นั่น)|จะ|ก็|จึง|โดย|เพื่อ(?!น)|เพราะ|เนื่องจาก|เช่น|รวม|ด้วย|ของ|ว่า"
    "|ได้|เป็น|คือ|กับ|เกี่ยวกับ|ทำให้|ยัง|พร้อม|กล่าว|ตั้งแต่|หลังจาก|ก่อนที่|เมื่อ(?!วาน|คืน|เช้า)"
    "|ใน|จาก(?!นั้น)|มี|ไม่|มา|ทั้ง|แม้|ขณะ|ถึง|จน|ให้|ถูก|อาจ|ควร|ต้อง|กำลัง|ระหว่าง|อย่าง(?!ไร)|แล้ว|สืบเนื่อง"
)
# Words that call for more, such as "that" after a verb of saying.
_NEEDS_MORE = re.compile("(?:ว่า|คือ|เช่น|ได้แก่|และ|หรือ|ที่|ของ|กับ|โดย|จาก|ชื่อ|นั้น|เป็น|ก็ตาม)$")
# Words that begin a phrase such as "if it rains", which the main clause has yet to follow.
_INTRODUCES = re.compile("ถ้า|หาก|เมื่อ(?!วาน|คืน|เช้า)|แม้|หลังจาก|เนื่องจาก|ใน|ขณะ|สำหรับ|ตาม")


def split(text: str) -> list[str]:
    """Returns the sentences of a text that has no punctuation between them.

    A text of a sentence's length with only one likely end stays whole. That end is as often one of
    a clause, and a model can read two short sentences together.
    """
    sentences, start = [], 0
    for gap in _GAP.finditer(text):
        before, after = (
            text[max(start, gap.start() - 200) : gap.start()],
            text[gap.end() : gap.end() + 200],
        )
        # The sign of repetition has spaces around it, but belongs to its word.
        last = before.replace(" ๆ ", "ๆ").rpartition(" ")[2]
        following = after.replace(" ๆ ", "ๆ").partition(" ")[0]
        if min(len(last), len(following)) >= _SHORTEST_PHRASE and not (
            _GOES_ON.match(following)
            or _NEEDS_MORE.search(last)
            or _INTRODUCES.match(last)
            or _OPEN_BRACKET.search(before + gap[0])
        ):
            sentences.append(text[start : gap.end()].strip())
            start = gap.end()
    if len(sentences) == 1 and len(text) <= _USUAL_SENTENCE:
        return [text.strip()]
    return [*sentences, text[start:].strip()]
