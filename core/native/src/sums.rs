//! Hourly sums. `pqcity_server.store.rollups.add_readings` is the reference.

use std::collections::{BTreeMap, HashMap};

const HOUR: i64 = 3600;
const LARGEST: f64 = 1e100;

/// A reading's series, time and value.
pub type Dated = (i64, f64, Option<f64>);
/// An hour and a series, its readings, its numbers, their total, low and high, and its last time.
pub type Sum = (i64, i64, usize, usize, f64, Option<f64>, Option<f64>, f64);

/// The rows to add to `hourly`. None if a reading is no later than `expired_until`, since its hour
/// may count it already.
pub fn hourly(
    dated: &[Dated],
    no_data: &HashMap<i64, f64>,
    expired_until: f64,
) -> Option<Vec<Sum>> {
    let mut sums = BTreeMap::<_, Sum>::new();
    for &(series, time, value) in dated {
        if time <= expired_until {
            return None;
        }
        let hour = (time.floor() as i64).div_euclid(HOUR) * HOUR;
        let empty = (hour, series, 0, 0, 0.0, None, None, time);
        let (_, _, readings, numbers, total, low, high, last_time) =
            sums.entry((hour, series)).or_insert(empty);
        *readings += 1;
        *last_time = last_time.max(time);
        let counts = |value: &f64| value.abs() < LARGEST && no_data.get(&series) != Some(value);
        if let Some(value) = value.filter(counts) {
            *numbers += 1;
            *total += value;
            *low = Some(low.map_or(value, |low| low.min(value)));
            *high = Some(high.map_or(value, |high| high.max(value)));
        }
    }
    Some(sums.into_values().collect())
}
