// asv's explorer has the same address for its own front page. Links to it carry a fragment.
if (/^#(\/|[\w.]+\.\w)/.test(location.hash)) location.replace(`explorer.html${location.hash}`);
if (location.hash === "#faults") location.replace("findings.html#new=always");
