from .data import ActivityNetDataModule as ActivityNetDataModule
from .data import CandidateDataModule as CandidateDataModule
from .data import CharadesDataModule as CharadesDataModule
from .data import VideoTextDataModule as VideoTextDataModule
from .data import YouCookIIDataModule as YouCookIIDataModule
from .errors import VidparaError as VidparaError
from .errors import VidparaWarning as VidparaWarning
from .models import CaptionSummarizer as CaptionSummarizer
from .models import ESGNScorer as ESGNScorer
from .models import MemoryParagraphCaptioner as MemoryParagraphCaptioner
from .models import ParagraphWriter as ParagraphWriter
from .models import ProposalCaptioner as ProposalCaptioner
from .models import ProposalNet as ProposalNet
from .models import VLMParagraphCaptioner as VLMParagraphCaptioner
from .pipeline import Pipeline as Pipeline
from .records import Caption as Caption
from .records import Paragraph as Paragraph
from .records import Section as Section
from .records import Segment as Segment
from .selection.selection import Selection as Selection
from .video.source import Video as Video
from .zoo import list_pretrained as list_pretrained

__version__: str
