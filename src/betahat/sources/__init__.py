"""Where rows come from. The only code that knows a back end."""
