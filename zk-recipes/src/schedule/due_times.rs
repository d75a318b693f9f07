//! When a job is due. This does no I/O.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch.
pub(super) type Millis = u64;

/// The start of the year 3000, which every platform's `SystemTime` can hold. Nothing is due after it.
pub(super) const LATEST: Millis = 32_503_680_000_000;

const LONGEST_INTERVAL: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub(super) fn to_millis(time: SystemTime) -> Millis {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    Millis::try_from(since_epoch.as_millis()).unwrap_or(LATEST).min(LATEST)
}

pub(super) fn from_millis(time: Millis) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(time.min(LATEST))
}

pub(super) enum DueTimes {
    Every(Millis),
    #[cfg(feature = "cron")]
    Cron(Box<croner::Cron>, jiff::tz::TimeZone),
}

impl DueTimes {
    pub(super) fn every(interval: Duration) -> Result<Self, String> {
        match Millis::try_from(interval.as_millis()) {
            Ok(millis) if millis > 0 && interval <= LONGEST_INTERVAL => Ok(Self::Every(millis)),
            _ => Err(format!("the interval is {interval:?}, but it must be 1 ms to 100 years")),
        }
    }

    #[cfg(feature = "cron")]
    pub(super) fn cron(expression: &str, time_zone: &str) -> Result<Self, String> {
        use croner::parser::{CronParser, FixedTimeRule};

        let zone = jiff::tz::TimeZone::get(time_zone.trim()).map_err(|_| {
            format!("the time zone {time_zone:?} is unknown; use an IANA name such as Europe/Berlin or UTC")
        })?;
        // With this rule a list such as `30 2,14 * * *` keeps its runs when the clocks change, as in a crontab.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(expression).map_err(|cause| {
            format!("the cron expression {expression:?} is invalid: {}", cause.to_string().escape_debug())
        })?;
        let due_times = Self::Cron(Box::new(cron), zone);
        match due_times.next_after(0) {
            Some(_) => Ok(due_times),
            None => Err(format!("the cron expression {expression:?} matches no date")),
        }
    }

    /// The first due time after `time`.
    pub(super) fn next_after(&self, time: Millis) -> Option<Millis> {
        let next = match self {
            Self::Every(interval) => (time / interval + 1).checked_mul(*interval)?,
            #[cfg(feature = "cron")]
            Self::Cron(cron, zone) => {
                let second = jiff::Timestamp::from_second(i64::try_from(time / 1000).ok()?).ok()?;
                let next = cron.find_next_occurrence(&second.to_zoned_datetime(zone.clone()), false).ok()?;
                Millis::try_from(next.timestamp().as_millisecond()).ok()?
            }
        };
        (time < next && next <= LATEST).then_some(next)
    }

    /// The last due time up to `now`, given an `earlier` one. It searches by halves, so years of missed runs take
    /// some forty steps.
    pub(super) fn latest(&self, earlier: Millis, now: Millis) -> Millis {
        let mut latest = earlier;
        // Nothing after `end` is due by now.
        let mut end = now;
        while latest < end {
            let middle = latest + (end - latest) / 2;
            match self.next_after(middle).filter(|due| *due <= now) {
                Some(due) => latest = due,
                None => end = middle,
            }
        }
        latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_due_time_is_the_one_that_stepping_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1_000 {
            let interval = random.u64(1..5_000);
            let earlier = interval * random.u64(..100);
            let now = earlier + random.u64(..1_000_000);
            assert_eq!(DueTimes::Every(interval).latest(earlier, now), now / interval * interval);
        }
    }

    #[test]
    fn an_interval_out_of_range_is_refused() {
        for interval in [Duration::ZERO, Duration::from_micros(999), Duration::MAX] {
            assert!(DueTimes::every(interval).is_err());
        }
    }

    #[cfg(feature = "cron")]
    fn next_three(expression: &str, after: &str) -> Vec<String> {
        let due_times = DueTimes::cron(expression, "Europe/Berlin").unwrap();
        let after = after.parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64;
        let times = std::iter::successors(Some(after), |time| due_times.next_after(*time));
        let text =
            |time| jiff::Timestamp::from_millisecond(time as i64).unwrap().strftime("%d %R").to_string();
        times.skip(1).take(3).map(text).collect()
    }

    #[cfg(feature = "cron")]
    #[test]
    fn a_time_of_day_is_due_once_when_the_clocks_change() {
        assert_eq!(next_three("30 2 * * *", "2026-03-28T00:00Z"), ["28 01:30", "29 01:00", "30 00:30"]);
        assert_eq!(next_three("30 2 * * *", "2026-10-24T00:00Z"), ["24 00:30", "25 00:30", "26 01:30"]);
        assert_eq!(next_three("30 2,14 * * *", "2026-10-25T00:00Z"), ["25 00:30", "25 13:30", "26 01:30"]);
        assert_eq!(next_three("30 * * * *", "2026-10-25T00:00Z"), ["25 00:30", "25 01:30", "25 02:30"]);
    }

    #[cfg(feature = "cron")]
    #[test]
    fn expressions_are_read_as_people_type_them_or_refused_with_the_cause() {
        let clean = next_three("0 0 * * 0", "2026-01-01T00:00Z");
        for typed in [" 0\t0  * * SUN\r\n", "0 0 * * sun", "0 0 * * 7", "0 0 0 ? * SUN", "@weekly"] {
            assert_eq!(next_three(typed, "2026-01-01T00:00Z"), clean, "{typed:?}");
        }
        let problem = |expression, zone| DueTimes::cron(expression, zone).err().unwrap();
        for invalid in ["", "* * *", "61 * * * *", "*/0 * * * *", "0 0 * * 🦀"] {
            assert!(problem(invalid, "UTC").contains("is invalid"), "{invalid:?}");
        }
        assert!(problem("0 0 30 2 *", "UTC").contains("matches no date"));
        assert!(problem("* * * * *", "Berlin").contains("time zone \"Berlin\" is unknown"));
    }
}
