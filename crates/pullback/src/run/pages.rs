//! Huge pages for large arrays that are about to be filled.

/// Asks for 2 MB pages. A page fault for every 4 KB would cost a third of a cheap MCMC step.
#[cfg(target_os = "linux")]
pub(crate) fn prefer_huge_pages(values: &mut [f64]) {
    const HUGE_PAGE: usize = 1 << 21;
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
    let skipped = bytes.as_ptr().align_offset(HUGE_PAGE).min(bytes.len());
    let len = (bytes.len() - skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: the range is aligned and borrowed, and this advice changes none of its contents.
        // A refusal only costs speed.
        unsafe { libc::madvise(bytes[skipped..].as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn prefer_huge_pages(_: &mut [f64]) {}
