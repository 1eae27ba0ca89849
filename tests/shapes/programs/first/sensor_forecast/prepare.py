import numpy as np

t = np.arange(79)
signals = [np.sin(t / period) for period in (3, 5, 7, 11, 13)]
header = "hour,load,temperature,humidity,wind,pressure"
np.savetxt("sensors.csv", np.column_stack([t, *signals]), delimiter=",", header=header, comments="")
