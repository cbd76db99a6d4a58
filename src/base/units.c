#include "base/units.h"

#include "base/memory.h"

char *gb_round_bytes(int64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < GB_COUNT(units); unit++)
        amount /= 1024;
    return gb_format("%.*f %s", unit && amount < 10, amount, units[unit]);
}

char *gb_round_duration(int64_t ms)
{
    double seconds = (double)ms / 1000;
    if (seconds < 1)
        return gb_format("%d ms", (int)ms);
    return seconds < 120 ? gb_format("%.1f s", seconds) : gb_format("%.0f min", seconds / 60);
}
