"""Say more about culprits that are already known. Nothing here changes a finding."""
