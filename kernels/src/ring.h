// gemv.h's feed on sm_90, for rows that are aligned to 16 bytes. The copy engine keeps STAGES turns of the loop on
// their way to LDS, in whole lines and in no registers. The first AT_ONCE threads each ask for a row.
#pragma once

template <class Rows>
struct Feed {
    struct alignas(16) Ring {
        Hfq4Group groups[STAGES][AT_ONCE][STRIDE];
        unsigned long long arrived[STAGES];
    };
    const Rows& rows;
    const unsigned groups;
    unsigned turn = 0;
    Words words[AT_ONCE];
    Head head;

    __device__ static Ring& ring() {
        __shared__ Ring shared;
        return shared;
    }
    __device__ static unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

    __device__ Feed(const Rows& rows, unsigned groups) : rows(rows), groups(groups) {
        if (threadIdx.x < STAGES)
            asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.proxy.async.shared::cta;"
                         :: "r"(address(ring().arrived + threadIdx.x)), "n"(AT_ONCE) : "memory");
        __syncthreads();
        for (int i = 0; i < STAGES; ++i) ask(i);
    }

    __device__ void ask(unsigned later) const {
        const unsigned tile = later / (ROWS / AT_ONCE) * STRIDE, first = later % (ROWS / AT_ONCE) * AT_ONCE;
        if (threadIdx.x >= AT_ONCE || tile >= groups) return;
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                     "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%2], [%3], %1, [%0];"
                     :: "r"(address(ring().arrived + later % STAGES)),
                        "r"(min(groups - tile, STRIDE) * (unsigned)sizeof(Hfq4Group)),
                        "r"(address(ring().groups[later % STAGES][threadIdx.x])),
                        "l"(rows.template at<char>(first, threadIdx.x, tile * sizeof(Hfq4Group))) : "memory");
    }

    __device__ void begin(unsigned tile, int) {
        for (unsigned has_come = 0; !has_come;)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                         : "=r"(has_come)
                         : "r"(address(ring().arrived + turn % STAGES)), "r"(turn / STAGES % 2)
                         : "memory");
        const auto& staged = ring().groups[turn % STAGES];
        const unsigned group = group_in(tile, groups) - tile;
#pragma unroll
        for (int r = 0; r < AT_ONCE; ++r)
            words[r] = reinterpret_cast<const Words*>(staged[r][group].nibbles)[threadIdx.x % SHARE];
        head = staged[threadIdx.x % AT_ONCE][group].head;
    }

    __device__ void end(unsigned, int) {
        __syncthreads();
        ask(turn++ + STAGES);
    }
};
