"""What several folders of tests share: sample trees, the corpus, and ways to start processes."""
