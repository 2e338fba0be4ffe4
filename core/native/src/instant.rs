//! Reads the usual time as `pqcity_core.observation.parse_time` does, which is the reference.

/// An instant or an interval's start, in the form 2026-01-31T12:00:00, with up to six decimals and
/// with a zone. None for any other, and where an `f64` would not hold its microseconds.
pub fn seconds(written: &str) -> Option<f64> {
    let start = written.split('/').next()?.as_bytes();
    let (clock, rest) = start.split_first_chunk::<19>()?;
    if [clock[4], clock[7], clock[10], clock[13], clock[16]] != *b"--T::" {
        return None;
    }
    let field = |at: usize, most| number(&clock[at..at + 2], most);
    let days = days_since_1970(number(&clock[..4], 9999)?, field(5, 12)?, field(8, 31)?)?;
    let minutes = (days * 24 + field(11, 23)?) * 60 + field(14, 59)?;
    let (fraction, minutes_east) = match rest {
        [fraction @ .., b'Z'] => (fraction, 0),
        [fraction @ .., sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] => {
            let offset = number(&[*h1, *h2], 23)? * 60 + number(&[*m1, *m2], 59)?;
            (fraction, if *sign == b'+' { offset } else { -offset })
        }
        _ => return None,
    };
    let fraction = match fraction {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
            number(digits, 999_999)? * 10_i64.pow(6 - digits.len() as u32)
        }
        _ => return None,
    };
    let microseconds = ((minutes - minutes_east) * 60 + field(17, 59)?) * 1_000_000 + fraction;
    let is_exact = (0..1 << 53).contains(&microseconds);
    is_exact.then_some(microseconds as f64 / 1e6)
}

fn number(digits: &[u8], most: i64) -> Option<i64> {
    let next = |so_far: i64, digit: &u8| {
        let value = digit.is_ascii_digit().then(|| i64::from(digit - b'0'))?;
        Some(so_far * 10 + value)
    };
    digits.iter().try_fold(0, next).filter(|&n| n <= most)
}

fn days_since_1970(year: i64, month: i64, day: i64) -> Option<i64> {
    let leap_days = |through: i64| through / 4 - through / 100 + through / 400;
    let february = 28 + leap_days(year) - leap_days(year - 1);
    let lengths = [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let (length, earlier) = lengths.get(..month as usize)?.split_last()?;
    let years = (year - 1970) * 365 + leap_days(year - 1) - leap_days(1969);
    let is_a_day = (1..=*length).contains(&day);
    is_a_day.then(|| years + earlier.iter().sum::<i64>() + day - 1)
}
