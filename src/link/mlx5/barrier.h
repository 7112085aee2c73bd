/* Ordering between the CPU and an adapter. C11 fences order only among CPUs, and do not flush
 * write-combining buffers. */
#ifndef WEFT_LINK_MLX5_BARRIER_H
#define WEFT_LINK_MLX5_BARRIER_H

#if defined(__x86_64__)
#define BARRIER_TO_DEVICE ""
#define BARRIER_REGISTER "sfence"
#define BARRIER_FROM_DEVICE "lfence"
#elif defined(__aarch64__)
#define BARRIER_TO_DEVICE "dsb st"
#define BARRIER_REGISTER "dsb st"
#define BARRIER_FROM_DEVICE "dsb ld"
#else
#error "the mlx5 transports need x86-64 or AArch64"
#endif

/* The adapter sees earlier stores to memory before later ones. */
static inline void barrier_to_device(void)
{
    __asm__ volatile(BARRIER_TO_DEVICE ::: "memory");
}

/* On both sides of stores to a register, which are write-combined. */
static inline void barrier_register(void)
{
    __asm__ volatile(BARRIER_REGISTER ::: "memory");
}

/* Earlier loads of what the adapter wrote end before later loads and stores. */
static inline void barrier_from_device(void)
{
    __asm__ volatile(BARRIER_FROM_DEVICE ::: "memory");
}

#endif
