// A clone has this page but not the explorer, until `asv publish` has run.
if (location.protocol !== "file:") {
  fetch("asv.html", { method: "HEAD" }).then((response) => {
    if (response.ok) location.replace(`asv.html${location.hash}`);
  });
}
