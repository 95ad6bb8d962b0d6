//! `--vary` and `--seeds`: one run for each combination.

use itertools::Itertools;

use super::Overrides;

const MAX_RUNS: usize = 1000;

/// Splits `KEY=VALUE`.
pub fn assignment(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or_else(|| format!("`{text}` needs the form KEY=VALUE, such as n=3"))?;
    Ok((key.trim().replace('-', "_"), value.trim().to_owned()))
}

/// Splits at the commas that are not inside brackets, so that `widths=[8,16],[16,32]` has two values.
fn values(list: &str) -> Vec<&str> {
    let mut depth = 0_i32;
    let at_comma = |c: char| {
        depth += i32::from("[(".contains(c)) - i32::from("])".contains(c));
        c == ',' && depth == 0
    };
    list.split(at_comma).map(str::trim).filter(|value| !value.is_empty()).unique().collect()
}

/// The values of each combination, the last key changing fastest. Each is to be trained with `seeds` seeds.
pub fn combinations(varied: &[(String, String)], seeds: usize) -> Result<Vec<Overrides>, String> {
    if let Some(key) = varied.iter().map(|(key, _)| key).duplicates().next() {
        return Err(format!("{key} is varied twice; list its values once"));
    }
    let mut axes = Vec::new();
    let mut runs = seeds;
    for (key, list) in varied {
        let axis = values(list).into_iter().map(|value| (key.clone(), value.to_owned())).collect_vec();
        if axis.is_empty() {
            return Err(format!("give {key} some values, as in {key}=A,B"));
        }
        runs = runs.saturating_mul(axis.len());
        axes.push(axis);
    }
    if runs > MAX_RUNS {
        return Err("a sweep has at most 1,000 runs".to_owned());
    }
    Ok(axes.into_iter().multi_cartesian_product().map(Overrides::from_iter).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_combination_runs_once() {
        let varied = ["widths=[8,16], [4,4]", "weight-decay=0,0"].map(|text| assignment(text).unwrap());
        let runs = combinations(&varied, 2).unwrap().iter().map(|run| run.values().join(" ")).collect_vec();
        assert_eq!(runs, ["[8,16] 0", "[4,4] 0"]);
        assert_eq!(combinations(&[], 1).unwrap(), [Overrides::new()]);
    }
}
