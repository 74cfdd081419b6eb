// A result whose elements share words. WGSL stores nothing under 32 bits, and the rest of the word
// may be another thread's or lie outside the result, so atomics change one element's bits alone.

@group(0) @binding(2) var<storage, read_write> c_words: array<atomic<u32>>;

const C_PER_WORD = 32u / C_BITS;
const C_MASK = (1u << C_BITS) - 1;

fn c_load(at: i32) -> u32 {
    return (atomicLoad(&c_words[u32(at) / C_PER_WORD]) >> (u32(at) % C_PER_WORD * C_BITS)) & C_MASK;
}

fn c_store(at: i32, bits: u32) {
    let shift = u32(at) % C_PER_WORD * C_BITS;
    c_store_part(at, bits << shift, C_MASK << shift);
}

// These two write to the word that holds element `at`.
fn c_store_part(at: i32, word: u32, mask: u32) {
    atomicAnd(&c_words[u32(at) / C_PER_WORD], ~mask);
    atomicOr(&c_words[u32(at) / C_PER_WORD], word & mask);
}

fn c_store_word(at: i32, word: u32) {
    atomicStore(&c_words[u32(at) / C_PER_WORD], word);
}
