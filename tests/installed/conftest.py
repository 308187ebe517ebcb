import os

# Ray reads these as it is imported: stay on the loopback address, and send no reports to Ray's makers.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
