"""Every write of this app. Pages, REST and commands all call these."""
