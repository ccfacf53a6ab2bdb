"""The options, declared once for the command line and the Python API."""

from harken.options.alignment import AlignOptions as AlignOptions
from harken.options.base import (
    Device as Device,
    Format as Format,
    Options as Options,
    Precision as Precision,
    choices as choices,
    option as option,
    overwrite_option as overwrite_option,
)
from harken.options.corpus import ConvertOptions as ConvertOptions, CorpusOptions as CorpusOptions
from harken.options.curation import (
    CheckOptions as CheckOptions,
    FilterOptions as FilterOptions,
    SplitOptions as SplitOptions,
)
from harken.options.model import ExportOptions as ExportOptions, ModelOptions as ModelOptions
from harken.options.ngram import NgramOptions as NgramOptions
from harken.options.output import OutputOptions as OutputOptions
from harken.options.scoring import (
    Layout as Layout,
    Normalizer as Normalizer,
    ScoreFileOptions as ScoreFileOptions,
    ScoreOptions as ScoreOptions,
)
from harken.options.search import Search as Search, SearchOptions as SearchOptions
from harken.options.server import ServeOptions as ServeOptions
from harken.options.training import Size as Size, TrainOptions as TrainOptions
from harken.options.transcription import TranscribeOptions as TranscribeOptions
