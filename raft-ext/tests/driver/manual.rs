//! The tutorial's whole program runs as a doctest. This keeps its steps the same as that.

#[test]
fn each_step_of_the_tutorial_is_a_part_of_its_whole_program() {
    let blocks: Vec<_> = include_str!("../../../docs/tutorial.md").split("```").collect();
    // Indentation differs between a step and its place in a function.
    let words = |code: &str| code.split_whitespace().collect::<Vec<_>>().join(" ");
    let whole = words(blocks.iter().find_map(|block| block.strip_prefix("rust\n")).unwrap());
    let steps: Vec<_> =
        blocks.iter().filter_map(|block| block.strip_prefix("rust,ignore")).collect();
    assert!(!steps.is_empty());
    for line in steps.iter().flat_map(|step| step.lines()) {
        assert!(whole.contains(&words(line)), "the whole program lacks: {line}");
    }
}
