"""The second scene: four nodes with the gate on, through elections and cordons."""
