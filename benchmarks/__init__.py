"""Speed and strength beside other libraries. See docs/performance.md."""
