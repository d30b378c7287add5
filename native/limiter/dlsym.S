// glibc takes the scope of RTLD_NEXT and RTLD_DEFAULT from dlsym's return address. A wrapper in C would make every
// lookup look like ours, so this asks choose_dlsym(name) for a function and jumps to it.

    .text
    .globl dlsym
    .type dlsym, %function
    .p2align 4
dlsym:
    .cfi_startproc
#if defined(__x86_64__)
    endbr64
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    mov %rsi, %rdi
    call choose_dlsym
    mov (%rsp), %rdi
    mov 8(%rsp), %rsi
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
    jmp *%rax
#elif defined(__aarch64__)
    hint #34 // bti c, spelt so that old assemblers take it
    stp x29, x30, [sp, #-32]!
    .cfi_adjust_cfa_offset 32
    .cfi_rel_offset x29, 0
    .cfi_rel_offset x30, 8
    mov x29, sp
    stp x0, x1, [sp, #16]
    mov x0, x1
    bl choose_dlsym
    mov x16, x0 // Branch target checks let a jump enter a function only through x16 or x17.
    ldp x0, x1, [sp, #16]
    ldp x29, x30, [sp], #32
    .cfi_adjust_cfa_offset -32
    .cfi_restore x29
    .cfi_restore x30
    br x16
#else
#error "the limiter supports x86-64 and arm64"
#endif
    .cfi_endproc
    .size dlsym, . - dlsym

    // Without this note, every program that loads us would get an executable stack.
    .section .note.GNU-stack, "", %progbits
