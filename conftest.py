"""No test, and no kernel that one starts, may touch the user's own disk cache."""

import os

os.environ["TRACEFN_DISK_CACHE"] = "off"
