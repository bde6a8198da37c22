// Three products with the same x in one launch. A batch's rows are all of one matrix. gemv.h leads to the layouts.
#include "gemv.h"

GEMV qkv_hfq4g256(const Hfq4Group* __restrict__ wq, const Hfq4Group* __restrict__ wk, const Hfq4Group* __restrict__ wv,
                  const float* __restrict__ x, float* __restrict__ query, float* __restrict__ key,
                  float* __restrict__ value, int m_q, int m_kv, int k NORM_PARAMETERS) {
    const unsigned k_start = Batch<>::count(m_q), v_start = k_start + Batch<>::count(m_kv);
    const unsigned batches = v_start + Batch<>::count(m_kv);
    const auto choose = [&](unsigned index, auto of_q, auto of_k, auto of_v) {
        return index < k_start ? of_q : index < v_start ? of_k : of_v;
    };
    const auto find_batch = [&](unsigned index) {
        const unsigned start = choose(index, 0u, k_start, v_start);
        return Batch<>(choose(index, wq, wk, wv), index - start, choose(index, m_q, m_kv, m_kv));
    };
    multiply_rows(batches, INPUT, k, find_batch, [&](unsigned index, int r, float sum) {
        const Batch<> batch = find_batch(index);
        if (index < batches && batch.owns(r)) choose(index, query, key, value)[batch.row(r)] = sum;
    });
}
