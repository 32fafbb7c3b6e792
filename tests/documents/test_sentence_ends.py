"""German ordinals end no sentence, and some of the spaces of Thai do."""

import pytest

from transformer.translation.text import sentences


@pytest.mark.parametrize(
    ("language", "parts"),
    [
        ("de", ["Das war sein 100. Tor im Verein.", "Es waren 100.", "Keiner traf öfter."]),
        ("de", ["Sie kommt am 24.12. (Montag) oder am 3./4. Januar.", "Wir warten."]),
        ("de", ["Nach dem II. Weltkrieg wohnte er in Haus 12.", "Dann zog er um."]),
        ("th", ["ฉันชอบกินข้าวผัดกุ้งมาก", "น้องชายไปเล่นฟุตบอลที่สนาม", "พี่สาวนั่งอ่านหนังสือการ์ตูน"]),
        ("th", ["ฉันชอบกินข้าวผัดกุ้งมาก" * 4, "น้องชายไปเล่นฟุตบอลที่สนาม" * 3]),
        ("th", ["พอฝนหยุดตกตอนบ่ายสอง พวกเราออกไปเดินเล่นกัน"]),
        ("th", ["ถ้าพรุ่งนี้อากาศดีพอสมควร พวกเราจะไปเที่ยวทะเล และกินอาหารทะเลด้วยกัน"]),
        ("th", ["ครูบอกนักเรียนทุกคนว่า ห้องสมุดปิดเวลา 16.00 น. ตั้งแต่ ม.ค. พ.ศ. 2560"]),
        (None, ["ดร. สมชายซื้อมะม่วง มะละกอ ทุเรียนที่ตลาด"]),
    ],
)
def test_a_line_is_split_into_whole_sentences(language, parts):
    assert sentences.split(" ".join(parts), language) == parts
