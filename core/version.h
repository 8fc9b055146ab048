#pragma once

// C++ types cross the plugin boundary, so a plugin loads only into the version it was built for.
#define AGGREX_VERSION "0.2.0"
