// Puts `fetched(source)` in the result. This dispatch also puts the `before` elements to its left
// and the `after` to its right, whose sources are `step` apart. Where they fill a word, its first
// element's thread stores it whole, and spares the atomics.
fn put(at: i32, source: i32, step: i32, before: i32, after: i32) {
    let place = at & (PER_WORD - 1);
    if work.c.n != 1 || place > before || PER_WORD - 1 - place > after {
        c_store(at, fetched(source));
    } else if place == 0 {
        var word = 0u;
        for (var i = 0; i < PER_WORD; i++) { // unrolled
            word |= fetched(source + i * step) << (u32(i) * C_BITS);
        }
        c_store_word(at, word);
    }
}
