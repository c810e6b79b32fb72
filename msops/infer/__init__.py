"""Shape and type inference, by operator family."""

from msops.common.modules import import_all

import_all(__name__)
