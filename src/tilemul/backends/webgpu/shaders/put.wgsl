// Puts `fetched(source)` in the result. put_narrow.wgsl explains the other parameters.
fn put(at: i32, source: i32, step: i32, before: i32, after: i32) {
    c_store(at, fetched(source) ^ CONJUGATE);
}
