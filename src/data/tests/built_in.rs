use itertools::Itertools;

use super::*;

fn shapes([channels, height, width]: [usize; 3], classes: usize, progress: &Progress) -> Result<Dataset> {
    let channels = Channels::Required(channels);
    load(
        &Request { source: DataSource::parse("shapes"), channels, size: [height, width], fit: Fit::Stretch, classes },
        progress,
    )
}

#[test]
fn shapes_are_balanced_distinct_and_always_the_same() {
    let progress = Progress::default();
    let data = shapes([3, 8, 8], 1000, &progress).unwrap();
    assert_eq!((data.train.len(), data.validation.len(), data.classes.len()), (16_384, 1024, 8));
    assert!(data.train.labels.iter().counts().values().all(|&count| count == 2048));
    assert!(bytes(&data.train.pixels).chunks(192).chain(bytes(&data.validation.pixels).chunks(192)).all_unique());
    assert_eq!(progress.fraction(), 1.0);
    assert!(data == shapes([3, 8, 8], 8, &progress).unwrap());
}

#[test]
fn shapes_fit_any_network() {
    for (shape, classes) in [([1, 1, 1], 2), ([7, 1, 9], 3), ([2, 5, 3], 1)] {
        let data = shapes(shape, classes, &Progress::default()).unwrap();
        assert_eq!((data.shape, data.classes.len()), (shape, classes));
        assert_eq!(bytes(&data.train.pixels).len(), data.train.len() * shape.iter().product::<usize>());
        assert_eq!(data.train.labels.iter().max(), Some(&(classes as u32 - 1)));
    }
}

#[test]
fn the_labels_match_the_figures() {
    let data = shapes([1, 9, 9], 8, &Progress::default()).unwrap();
    let middle_of = |name: &str| {
        let images = bytes(&data.train.pixels).chunks(81).zip(&data.train.labels);
        let chosen = images.filter(|(_, label)| data.classes[**label as usize] == name);
        chosen.map(|(image, _)| f32::from(image[40])).sum::<f32>() / 2048.0
    };
    assert!(middle_of("disc") > middle_of("ring") + 25.0);
}

#[test]
fn loading_can_be_cancelled_and_refuses_what_cannot_fit() {
    assert_refused(shapes([65_536; 3], 8, &Progress::default()), "320 images of 65536×65536×65536 would take");
    let progress = Progress::default();
    progress.cancel();
    assert_refused(shapes([3, 32, 32], 8, &progress), "cancelled");
    assert!(progress.fraction() < 0.1);
}
