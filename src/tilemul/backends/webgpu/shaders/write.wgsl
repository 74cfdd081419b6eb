// A result whose elements fill one word or more.

@group(0) @binding(2) var<storage, read_write> c_words: array<Element>;

fn c_load(at: i32) -> Element {
    return c_words[u32(at)];
}

fn c_store(at: i32, bits: Element) {
    c_words[u32(at)] = bits;
}
