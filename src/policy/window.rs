//! Sliding windows: at most so many events in any span of time.

use std::collections::VecDeque;
use std::time::Duration;

use super::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub max: u32,
    pub per: Duration,
}

pub fn longest(windows: &[Window]) -> Duration {
    windows.iter().map(|window| window.per).max().unwrap_or_default()
}

/// The times of the events that still count, oldest first.
#[derive(Clone, Debug, Default)]
pub struct EventTimes(VecDeque<Time>);

impl EventTimes {
    /// How long until every window has room for one more event; `None` if they have it now.
    pub fn wait(&self, windows: &[Window], now: Time) -> Option<Duration> {
        let opens = |window: &Window| Some(self.0[self.0.len().checked_sub(window.max.max(1) as usize)?] + window.per);
        windows.iter().filter_map(opens).max().filter(|&opens| opens > now).map(|opens| opens.since(now))
    }

    pub fn add(&mut self, windows: &[Window], now: Time) {
        let (oldest, most) = (now - longest(windows), windows.iter().map(|window| window.max).max().unwrap_or(0));
        while self.0.front().is_some_and(|&time| time <= oldest || self.0.len() >= most as usize) {
            self.0.pop_front();
        }
        self.0.push_back(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fullest_window_decides() {
        let windows =
            [Window { max: 2, per: Duration::from_secs(60) }, Window { max: 3, per: Duration::from_secs(300) }];
        let mut events = EventTimes::default();
        events.add(&windows, Time(0));
        assert_eq!(events.wait(&windows, Time(1_000)), None);
        events.add(&windows, Time(1_000));
        assert_eq!(events.wait(&windows, Time(2_000)), Some(Duration::from_secs(58)));
        assert_eq!(events.wait(&windows, Time(60_000)), None);
        events.add(&windows, Time(60_000));
        assert_eq!(events.wait(&windows, Time(200_000)), Some(Duration::from_secs(100)));
    }
}
