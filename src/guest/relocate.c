#include "guest/relocate.h"

#include "base/fd.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Nothing writes to the pages between the copy and the move, and the code in them stays the same.
 */
static bool replace_pages(char *start, size_t size, int protection)
{
    void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return false;
    memcpy(copy, start, size);
    if (mprotect(copy, size, protection) == 0 &&
        mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start)
        return true;
    munmap(copy, size);
    return false;
}

static bool replace_segment(uintptr_t base, const ElfW(Phdr) * segment)
{
    uintptr_t page = (uintptr_t)getpagesize();
    uintptr_t first = (base + segment->p_vaddr) / page * page;
    size_t size = base + segment->p_vaddr + segment->p_filesz - first;
    char *start = (char *)first; // NOLINT(performance-no-int-to-ptr)
    int protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                     (segment->p_flags & PF_X ? PROT_EXEC : 0);
    if (segment->p_type == PT_GNU_RELRO) /* It follows the segment that it is a part of. */
        return mprotect(start, size / page * page, PROT_READ) == 0;
    return segment->p_type != PT_LOAD ||
           replace_pages(start, (size + page - 1) / page * page, protection);
}

/* The first object is the program itself. */
static int replace_program(struct dl_phdr_info *program, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (size_t i = 0; i < program->dlpi_phnum; i++)
        if (!replace_segment(program->dlpi_addr, &program->dlpi_phdr[i]))
            return -1;
    return 1;
}

/* The kernel also holds the file as /proc/self/exe, which nothing reads after the boot. */
bool gb_guest_relocate(void)
{
    GB_AUTO_CLOSE int empty = memfd_create("glovebox-guest", MFD_CLOEXEC);
    return dl_iterate_phdr(replace_program, NULL) == 1 &&
           prctl(PR_SET_MM, PR_SET_MM_EXE_FILE, empty, 0, 0) == 0;
}
