"""What a point is measured in: stacks, compiled extensions and source builds."""
