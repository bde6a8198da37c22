// Three products with the same x in one launch. A block's rows are all of one matrix. gemv.h has the layout.
#include "gemv.h"

GEMV qkv_hfq4g256(const Hfq4Group* __restrict__ wq, const Hfq4Group* __restrict__ wk, const Hfq4Group* __restrict__ wv,
                  const float* __restrict__ x, float* __restrict__ query, float* __restrict__ key,
                  float* __restrict__ value, int m_q, int m_kv, int k) {
    const int q_blocks = (m_q - 1) / ROWS + 1, kv_blocks = (m_kv - 1) / ROWS + 1, block = blockIdx.x;
    const bool is_q = block < q_blocks, is_k = block - q_blocks < kv_blocks;
    const int first = (is_q ? block : is_k ? block - q_blocks : block - q_blocks - kv_blocks) * ROWS;
    const Rows<> rows({is_q ? wq : is_k ? wk : wv}, first, is_q ? m_q : m_kv, k);
    const float sum = rows_times(rows, x, k);
    if (threadIdx.x < rows.count) (is_q ? query : is_k ? key : value)[first + threadIdx.x] = sum;
}
