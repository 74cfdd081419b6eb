// An input's elements, as bits. Those under 32 bits wide are cut from their word.

@group(0) @binding(A_BINDING) var<storage, read> a_words: array<Element>;

fn a_load(at: i32) -> Element {
    const PER_WORD = 32u / A_BITS;
    let shift = u32(at) % PER_WORD * A_BITS;
    return (a_words[u32(at) / PER_WORD] >> Element(shift)) & Element(~0u >> (32u - A_BITS));
}
