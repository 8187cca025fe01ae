use std::time::Duration;

/// Decides how deltas are gathered into frames.
pub trait Coalescer: Send + 'static {
    /// Returns how much longer to hold `pending_bytes` of text. It is asked again after each delta.
    /// `since_last_frame` is `None` before the first frame.
    fn hold(&mut self, pending_bytes: usize, since_last_frame: Option<Duration>) -> Duration;
}

/// Sends a delta at once unless a frame has just gone out, so only fast producers are gathered.
#[derive(Clone, Copy, Debug)]
pub struct Throttle {
    pub interval: Duration,
    /// This much text is sent without waiting.
    pub bytes: usize,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { interval: Duration::from_millis(25), bytes: 16 * 1024 }
    }
}

impl Coalescer for Throttle {
    fn hold(&mut self, pending_bytes: usize, since_last_frame: Option<Duration>) -> Duration {
        match since_last_frame {
            Some(since) if pending_bytes < self.bytes => self.interval.saturating_sub(since),
            _ => Duration::ZERO,
        }
    }
}
