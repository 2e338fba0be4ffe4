// Paper is finer than most screens. uPlot reads this as it loads.
window.devicePixelRatio = 2;
