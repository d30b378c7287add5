// Prints the CDI specification of a simulated driver, as JSON.
#ifndef NVSIM_TOOLKIT_SPEC_H
#define NVSIM_TOOLKIT_SPEC_H

#include "../../state/state.h"

// Roots have no slash at the end, so the host's own is empty.
struct spec {
    const char *driver_root;
    const char *dev_root;
    const char *library_folder; // Below the driver root, and so also where containers find it.
    const char *hook_path;
    const char *driver_version;
    bool name_by_index;
    bool name_by_uuid;
    int device_count;
    struct device {
        int index;
        const struct card *card;
    } devices[MAX_CARDS];
};

void print_spec(const struct spec *spec);

#endif
