"""The options for the corpus and the vocabulary."""

from dataclasses import dataclass
from typing import Literal

from transformer.config.given import RecordsGiven
from transformer.config.model import MOST_PIECES
from transformer.config.options import Is, option
from transformer.config.schema import Section
from transformer.errors import InputError

# A run identifies its corpus by a hash of the text, so a file may move or change its format.
_FILE = Is.PATH | Is.RESUMABLE | Is.INCIDENTAL
_READING = Is.OF_READING | Is.OF_CORPUS | Is.RESUMABLE
_PER_CORPUS = Is.OF_CORPUS | Is.RECORDED
# These say when a field has no effect, and why.
_NO_TABLE = (
    lambda config: not config.data.may_have_tables,
    "without a data.train_table or data.valid_table",
)
INHERITED = (
    lambda config: config.train.init_from,
    "with train.init_from, which sets the model and tokenizer",
)


@dataclass(frozen=True)
class DataConfig(Section, RecordsGiven):
    """Where the text comes from, and how it becomes tokens."""

    path = "data."
    PROMPT_FORMAT = ("chat", "system_prompt", "separator")

    train_source: str | None = option(None, Is.COMMON | Is.OF_CORPUS | _FILE)
    """Source sentences, one a line, plain or gzipped."""
    train_target: str | None = option(None, Is.COMMON | Is.OF_CORPUS | _FILE)
    """Their translations, or a language model's text."""
    train_table: str | None = option(None, Is.COMMON | Is.OF_CORPUS | _FILE)
    """Instead of two files, one table: TSV, CSV, JSON, JSON Lines, Parquet, TMX, xlsx, PO, XLIFF,
    or a folder of PO or XLIFF files."""
    valid_source: str | None = option(None, Is.COMMON | Is.OF_CORPUS | _FILE)
    """Source sentences for validation; without them, training pairs are held out."""
    valid_target: str | None = option(None, Is.COMMON | Is.OF_CORPUS | _FILE)
    """Their translations, or a language model's text."""
    valid_table: str | None = option(None, Is.COMMON | Is.OF_CORPUS | _FILE)
    """A table of validation pairs."""
    held_out: int = option(1000, Is.OF_CORPUS, at_least=1)
    """How many pairs to hold out for validation, up to a tenth of the corpus."""
    corpora: str | None = option(None, Is.COMMON | _FILE)
    """A TOML file that lists several corpora, each with its files, weight and tag."""
    temperature: float = option(
        1.0, idle=(lambda config: not config.data.corpora, "without data.corpora"), at_least=0.1
    )
    """Each of several corpora is drawn from in proportion to weight * pairs^(1 / temperature), so a
    higher one favours the small corpora."""
    corpus: Literal["files", "synthetic", "multi30k", "multi30k_raw", "tfds"] = option(
        "files", Is.OF_CORPUS | Is.RESUMABLE
    )
    """The built-in corpus to train on, unless you name files of your own."""
    dir: str | None = option(None, Is.OF_CORPUS | _FILE)
    """The folder with the built-in corpus, which by default is downloaded to the cache."""
    tfds: str | None = option(
        None,
        Is.OF_CORPUS | Is.RESUMABLE,
        idle=(
            lambda config: config.data.tfds and config.data.corpus != "tfds",
            "without data.corpus=tfds",
        ),
    )
    """With corpus=tfds, a name such as wmt14_translate/de-en."""

    encoding: str | None = option(None, Is.COMMON | _READING)
    """The encoding of files that are not Unicode, such as cp1252 or cp949."""
    source_column: str | None = option(None, Is.COMMON | _READING, idle=_NO_TABLE)
    """The table's column with the sources, by name or by number from 1."""
    target_column: str | None = option(None, Is.COMMON | _READING, idle=_NO_TABLE)
    """The table's column with the targets, by name or by number from 1."""
    header: bool | None = option(None, _READING, idle=_NO_TABLE)
    """Whether a table has a row of column names; by default this is told from the table."""
    delimiter: Literal["auto", "tab", "comma", "semicolon", "pipe", "none"] = option(
        "auto", _READING
    )
    """What separates a table's cells; none reads whole lines though they look like rows."""
    quotes: bool | None = option(None, _READING, idle=_NO_TABLE)
    """Whether quotes in a TSV or CSV file enclose cells (true) or are text (false); by default this
    is told from the file."""
    sheet: str | None = option(None, _READING, idle=_NO_TABLE)
    """The name of the sheet to read, if a workbook has several."""

    max_length: int = option(256, Is.COMMON, at_least=2)
    """Pairs with more tokens on a side are dropped; a prompt and its answer count together."""
    filter: bool = option(False, _PER_CORPUS)
    """Remove duplicates, untranslated copies, and pairs whose lengths do not match, unless they are
    a part of the task."""
    max_length_ratio: float = option(2.5, _PER_CORPUS, above=1)
    """The filter removes a pair if a side is so many times as long as is usual."""
    most_dropped: float = option(0.1, Is.OF_CORPUS, at_least=0, at_most=1)
    """The largest share of a corpus that may be left out as unusable."""
    check_alignment: bool = option(True, Is.OF_CORPUS | Is.RESUMABLE | Is.INCIDENTAL)
    """Refuse a corpus whose sources and targets are misaligned."""

    vocab_size: int = option(8000, Is.COMMON, idle=INHERITED, at_least=4, at_most=MOST_PIECES)
    """The most pieces that the tokenizer learns."""
    subwords: Literal["bpe", "unigram", "characters"] = option("bpe", idle=INHERITED)
    """SentencePiece's algorithm; characters also keeps symbols whole, such as phonemes."""
    drills: float = option(0.0, at_least=0, below=1)
    """The share of training pairs that are augmented copies, which teach a translator placeholders,
    long numbers, new names and single words."""
    subword_sampling: float = option(0.0, at_least=0, at_most=0.9)
    """The chance that a token of a training pair is split in two smaller ones, anew each time."""
    add_characters: bool | None = option(None)
    """In fine-tuning, give the vocabulary the characters that it lacks or changes; by default it
    gets them unless the embeddings are frozen."""
    source_prefix: str = option("")
    """Text put before every source, such as a T5 task."""
    chat: bool | None = option(None, Is.COMMON)
    """In fine-tuning a language model, put each source into its chat template, and learn the target
    as the answer; by default for a table of messages, or a model that was fine-tuned so."""
    system_prompt: str | None = option(None)
    """With chat, the system's message before each source that has none, also in decoding."""
    separator: str | None = option(None)
    """Without chat, the text that a language model reads between a source and its target; by
    default a line break."""
    tag: str | None = option(None, _PER_CORPUS)
    """One reserved token, such as <2de>, put before every source."""
    source_language: str | None = option(None, _PER_CORPUS)
    """The code of the sources' language, if the names of the files or columns do not say; a model
    such as NLLB needs one of its own codes."""
    target_language: str | None = option(None, _PER_CORPUS)
    """In fine-tuning a model such as NLLB, its code of the targets' language."""
    add_languages: bool = option(False)
    """Add the source and target language codes to a model that lacks them."""
    bleu_tokenize: Literal["13a", "none", "intl", "zh", "char"] = option("13a", _PER_CORPUS)
    """sacreBLEU's tokenizer; none for text that is already tokenised."""

    target_text: tuple[str, ...] = option((), Is.COMMON | Is.PATH | Is.RESUMABLE)
    """Files with further sentences of the target language, which are back-translated."""
    with_earlier: bool | None = option(
        None, idle=(lambda config: not config.train.init_from, "without train.init_from")
    )
    """In fine-tuning a run, replay its corpus along with the new one; by default if that corpus is
    available and has the same languages."""
    teacher: tuple[str, ...] = option((), Is.PATH)
    """Train on this model's translations of the sources; several models are an ensemble."""
    teacher_sources: tuple[str, ...] = option((), Is.PATH | Is.RESUMABLE)
    """Files with further source sentences for the teacher to translate."""
    teacher_prefix: str | None = option(None)
    """Text put before each source for the teacher alone, such as a T5 task."""
    teacher_options: tuple[str, ...] = option((), Is.PATH)
    """The teacher's decoding options, such as beam_size=5,target_language=deu_Latn."""

    def check(self) -> None:
        if self.tag is not None and (self.tag.split() != [self.tag] or not self.tag.isprintable()):
            raise InputError(f"A tag is one word, such as <2de>, and not {self.tag!r}.")
        if self.chat and self.separator is not None:
            raise InputError("data.separator has no use with data.chat, which has a template.")
        if self.system_prompt is not None and (self.chat is False or self.separator is not None):
            raise InputError("data.system_prompt needs data.chat.")
        for name in ("teacher_sources", "teacher_prefix", "teacher_options"):
            if getattr(self, name) and not self.teacher:
                raise InputError(f"data.{name} needs a data.teacher.")
        if self.target_text and (self.teacher or self.corpora):
            raise InputError("data.target_text excludes data.corpora and data.teacher.")
        if self.teacher and self.corpora:
            raise InputError("data.teacher translates one corpus, so it excludes data.corpora.")

    @property
    def prefix(self) -> str:
        """The text that is put before every source: the tag, and then `source_prefix`."""
        return f"{self.tag} {self.source_prefix}" if self.tag else self.source_prefix

    @property
    def has_prompts(self) -> bool:
        """Whether the sources are a language model's prompts. Training settles this first."""
        return bool(self.chat) or self.separator is not None

    @property
    def may_have_tables(self) -> bool:
        return bool(self.train_table or self.valid_table or self.corpora or self.corpus == "tfds")
