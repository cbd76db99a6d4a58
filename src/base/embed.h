/* Builds a file into the program, as NAME and NAME_size. A NUL follows its bytes. */
#ifndef GB_BASE_EMBED_H
#define GB_BASE_EMBED_H

#define GB_EMBED(name, path)                                                                       \
    extern const char(name)[] __attribute__((visibility("hidden")));                               \
    extern const unsigned name##_size __attribute__((visibility("hidden")));                       \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n"                              \
            "1: .byte 0\n.balign 4\n" #name "_size: .long 1b - " #name "\n.popsection")

#endif
