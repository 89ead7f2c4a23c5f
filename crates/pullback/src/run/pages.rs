//! Huge pages for large arrays that are about to be filled.

/// Asks for 2 MB pages for all its capacity. A page fault for every 4 KB would cost a third of a
/// cheap MCMC step.
#[cfg(target_os = "linux")]
pub(crate) fn prefer_huge_pages(values: &mut Vec<f64>) {
    const HUGE_PAGE: usize = 1 << 21;
    let (start, room) = (values.as_mut_ptr().cast::<u8>(), values.capacity() * size_of::<f64>());
    let skipped = start.align_offset(HUGE_PAGE).min(room);
    let len = (room - skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: the range is aligned and within the vector's capacity, and this advice changes
        // none of its contents. A refusal only costs speed.
        unsafe { libc::madvise(start.add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn prefer_huge_pages(_: &mut Vec<f64>) {}

/// An empty vector with room for `len` numbers.
pub(crate) fn with_room(len: usize) -> Vec<f64> {
    let mut values = Vec::with_capacity(len);
    prefer_huge_pages(&mut values);
    values
}
