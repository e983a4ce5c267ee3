"""Migrations from released formats.

Each step maps plain JSON to that of the next version. None imports a limit or a rule that a later release could change.
"""

from diagnostics.storage.migrations.format_1 import migrate_format_1
from diagnostics.storage.migrations.format_2 import migrate_format_2

# Keyed by source version.
FORMAT_MIGRATIONS = {1: migrate_format_1, 2: migrate_format_2}
