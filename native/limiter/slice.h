#ifndef GPUSLICE_SLICE_H
#define GPUSLICE_SLICE_H

enum slice_mode {
    SLICE_NONE,    // There is no limits file: every call passes through.
    SLICE_LIMITED, // Both files are open.
    SLICE_BROKEN,  // There should be a limit, but we cannot tell which: nothing is granted.
};

// Opens the files on first use. Every program in the container loads us, and most never touch a GPU.
enum slice_mode slice_mode(void);

#endif
