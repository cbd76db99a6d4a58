#include "config/key.h"

static const char *const modes[] = {"deny", "allowlist", NULL};

static const gb_key keys[] = {
    {"egress.mode", GB_KEY_CHOICE, GB_FIELD(egress.policy.mode), "deny", .choices = modes},
};

const gb_section gb_egress_section = {keys, GB_COUNT(keys), NULL};
